description: FastTransfer beside other strong attacks at a work of 20 and eps 8/255, from six surrogates
data: {limit: 1000, size: 224}
surrogates:
  - resnet50.a1_in1k
  - inception_v3.tv_in1k
  - convnext_tiny.fb_in1k
  - swin_tiny_patch4_window7_224.ms_in1k
  - efficientnet_b0.ra_in1k
  - vit_base_patch16_224.augreg2_in21k_ft_in1k
eval:
  targets:
    - convnext_tiny.fb_in1k
    - swin_tiny_patch4_window7_224.ms_in1k
    - efficientnet_b0.ra_in1k
    - vit_base_patch16_224.augreg2_in21k_ft_in1k
model: {eps: 8/255}
attacks:
  - {attack: FastTransfer, passes: 20}
  - {attack: DIMIFGSM, steps: 20}
  - {attack: BSR, steps: 10, copies: 2}
  - {attack: BFA, steps: 12, copies: 10}
  - {attack: PNA, steps: 20, surrogate: vit_base_patch16_224.augreg2_in21k_ft_in1k}
  - {attack: TGR, steps: 20, surrogate: vit_base_patch16_224.augreg2_in21k_ft_in1k}
  - {attack: ATT, steps: 20, surrogate: vit_base_patch16_224.augreg2_in21k_ft_in1k}
