description: Latent Magic's main comparisons, sized for two cores
data: {limit: 16, size: 224}
surrogates:
  - resnet50.a1_in1k
eval:
  targets: [inception_v3.tv_in1k, resnet18.a1_in1k, "hf:google/vit-base-patch16-224"]
attacks:
  - {attack: PGD, eps: 10/255, steps: 50, step_size: 0.005}
  - {attack: FGSM, eps: 10/255}
  - LatentMagic
metrics: [success_rate, sdm]
