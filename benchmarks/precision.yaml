description: The same attacks with bf16 and with fp32 gradients
surrogates: [resnet50.a1_in1k]
eval: {targets: [inception_v3.tv_in1k, resnet18.a1_in1k]}
attacks:
  - {attack: MIFGSM, steps: 6}
  - {attack: ILA, steps: 6, baseline_steps: 2}
  - {attack: PGD, steps: 6, eps: 1/255}
grid: {precision: [bf16, fp32]}
