description: FastTransfer, SubtleTransfer and TRAP under JPEG, blur and noise
data: {limit: 1000, size: 224}
surrogates: [resnet50.a1_in1k]
eval:
  targets:
    - convnext_tiny.fb_in1k
    - swin_tiny_patch4_window7_224.ms_in1k
    - efficientnet_b0.ra_in1k
    - vit_base_patch16_224.augreg2_in21k_ft_in1k
  corruptions: ["jpeg:75", "blur:1.0", "noise:0.05"]
  perceptual: true
attacks: [FastTransfer, SubtleTransfer, TRAP]
metrics: [success_rate, destruction_rate, lpips, fid]
