description: Latent Magic's Table 2, white-box SDM
data: {limit: 1000, size: 224, crop_fraction: 0.875}
surrogates:
  - convnext_base.fb_in1k
  - focalnet_base_lrf.ms_in1k
  - vit_base_patch16_224.augreg_in1k
attacks:
  - {attack: PGD, eps: 10/255, steps: 50, step_size: 0.005}
  - LatentMagic
metrics: [sdm]
