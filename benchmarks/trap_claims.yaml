description: TRAP's main comparisons, from Inception-v3
data: {size: 299}
surrogates: [inception_v3.tv_in1k]
eval:
  targets: [resnet50.a1_in1k, resnet18.a1_in1k, "hf:google/vit-base-patch16-224"]
  corruptions: ["noise:0.05", "noise:0.1", "blur:1.0", "blur:2.0"]
attacks:
  - {attack: MIFGSM, label: MI}
  - {attack: DIMIFGSM, label: DI-MI, probability: 0.9}
  - {attack: AIMIFGSM, label: AI-MI translate, forms: [translate]}
  - {attack: AIMIFGSM, label: AI-MI rotate, forms: [rotate]}
  - {attack: AIMIFGSM, label: AI-MI scale, forms: [scale]}
  - {attack: AIMIFGSM, label: AI-MI shear, forms: [shear]}
  - {attack: AIMIFGSM, label: AI-MI}
  - {attack: ILA, label: ILA}
  - {attack: DGILA, label: DG-ILA}
  - {attack: ILA, label: long ILA, steps: 300}
  - TRAP
metrics: [success_rate, destruction_rate]
