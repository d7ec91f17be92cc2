description: The same attacks with bf16, fp16 and fp32 gradients
surrogates: [resnet50.a1_in1k]
eval: {targets: [inception_v3.tv_in1k, resnet18.a1_in1k, vit_base_patch16_224.augreg2_in21k_ft_in1k]}
attacks:
  - {attack: MIFGSM}
  - {attack: ILA}
  - {attack: PGD, eps: 1/255}
grid: {precision: [bf16, fp16, fp32]}
