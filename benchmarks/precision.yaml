description: The same attacks with bf16 and with fp32 gradients
surrogates: [resnet50.a1_in1k]
eval: {targets: [inception_v3.tv_in1k, resnet18.a1_in1k, "hf:google/vit-base-patch16-224"]}
attacks:
  - {attack: MIFGSM}
  - {attack: ILA}
  - {attack: PGD, eps: 1/255}
grid: {precision: [bf16, fp32]}
