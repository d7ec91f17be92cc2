description: Latent Magic's Fig. 1, latent beside pixel perturbations, in report/examples.png
data: {limit: 4, size: 224, crop_fraction: 0.875}
surrogates:
  - convnext_base.fb_in1k
attacks:
  - {attack: PGD, eps: 16/255, steps: 50, step_size: 0.005}
  - LatentMagic
metrics: [sdm]
