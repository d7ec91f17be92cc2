description: FastTransfer beside the strongest other attacks at 20 passes, from Inception-v3 and from ViT-B
data: {limit: 1000, size: 224}
surrogates: [inception_v3.tv_in1k, "hf:google/vit-base-patch16-224"]
eval:
  targets: [resnet50.a1_in1k, resnet18.a1_in1k, inception_v3.tv_in1k, "hf:google/vit-base-patch16-224"]
attacks:
  - {attack: FastTransfer, passes: 20}
  - {attack: BSR, steps: 10, copies: 2}
  - {attack: DEM, steps: 4}
  - {attack: BFA, steps: 10, copies: 8}
  - {attack: TAP, steps: 20}
