description: SubtleTransfer in the pixels and in the latent residual, under one budget
data: {limit: 1000, size: 224}
surrogates: [resnet50.a1_in1k]
eval:
  targets: [inception_v3.tv_in1k, resnet18.a1_in1k, "hf:google/vit-base-patch16-224"]
attacks:
  - {attack: SubtleTransfer, passes: 12, grid: {space: [pixel, latent]}}
