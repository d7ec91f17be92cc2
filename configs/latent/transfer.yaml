description: Latent Magic's claim of better transfer than PGD and FGSM, from two CNNs and two transformers
data: {limit: 1000, size: 224}
surrogates:
  - convnext_tiny.fb_in1k
  - swin_tiny_patch4_window7_224.ms_in1k
  - vit_base_patch16_224.augreg2_in21k_ft_in1k
  - resnet50.a1_in1k
eval:
  targets:
    - convnext_tiny.fb_in1k
    - swin_tiny_patch4_window7_224.ms_in1k
    - efficientnet_b0.ra_in1k
    - vit_base_patch16_224.augreg2_in21k_ft_in1k
attacks:
  - {attack: PGD, eps: 10/255, steps: 30, step_size: 0.005}
  - {attack: FGSM, eps: 10/255}
  - LatentMagic
metrics: [success_rate, sdm]
