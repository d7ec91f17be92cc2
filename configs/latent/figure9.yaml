description: Latent Magic's Figs. 9 and 10, SDM against ΔAcc with the stable band
data: {limit: 1000, size: 224, crop_fraction: 0.875}
surrogates:
  - convnext_base.fb_in1k
  - focalnet_base_lrf.ms_in1k
  - vit_base_patch16_224.augreg_in1k
eval:
  snapshots: [1, 2, 3, 4, 6, 8, 10, 13, 16, 20, 25]
attacks:
  - LatentMagic
metrics: [sdm]
