description: FastTransfer by its passes, at eps 8/255
data: {limit: 1000, size: 224}
surrogates: [resnet50.a1_in1k]
eval:
  targets:
    - convnext_tiny.fb_in1k
    - swin_tiny_patch4_window7_224.ms_in1k
    - efficientnet_b0.ra_in1k
    - vit_base_patch16_224.augreg2_in21k_ft_in1k
attacks:
  - {attack: FastTransfer, eps: 8/255, grid: {passes: [5, 10, 20, 50, 100, 200]}}
