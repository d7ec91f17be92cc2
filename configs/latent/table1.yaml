description: Latent Magic's Table 1, transfer between four models
data: {limit: 1000, size: 224, crop_fraction: 0.875}
surrogates:
  - convnext_base.fb_in1k
  - focalnet_base_lrf.ms_in1k
  - vit_base_patch16_224.augreg_in1k
eval:
  targets:
    - convnext_base.fb_in1k
    - resnet101.tv2_in1k
    - focalnet_base_lrf.ms_in1k
    - vit_base_patch16_224.augreg_in1k
attacks:
  - {attack: PGD, eps: 10/255, steps: 50, step_size: 0.005}
  - {attack: FGSM, eps: 10/255}
  - LatentMagic
metrics: [accuracy, delta_accuracy_against_clean, sdm]
