description: LatentTransfer beside LatentMagic, from ConvNeXt-T
data: {limit: 1000, size: 224}
surrogates: [convnext_tiny.fb_in1k]
eval:
  targets:
    - convnext_tiny.fb_in1k
    - swin_tiny_patch4_window7_224.ms_in1k
    - efficientnet_b0.ra_in1k
    - vit_base_patch16_224.augreg2_in21k_ft_in1k
  perceptual: true
attacks: [LatentTransfer, LatentMagic]
metrics: [success_rate, lpips, fid]
