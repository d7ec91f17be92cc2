description: TRAP's main comparisons, sized for two cores
data: {limit: 32, size: 299, resize: squash}
surrogates: [inception_v3.tv_in1k]
eval:
  targets: [resnet50.a1_in1k, resnet18.a1_in1k]
  corruptions: ["noise:0.05", "noise:0.1", "blur:1.0", "blur:2.0"]
attacks:
  - {attack: MIFGSM, label: MI-FGSM}
  - {attack: DIMIFGSM, label: DI-MI-FGSM, probability: 0.9}
  - {attack: AIMIFGSM, label: AI-MI-FGSM}
  - {attack: ILA, grid: {steps: [10, 300]}}
  - {attack: DGILA, label: DG-ILA}
  - {attack: TRAP, grid: {steps: [10, 300]}}
metrics: [success_rate, destruction_rate]
