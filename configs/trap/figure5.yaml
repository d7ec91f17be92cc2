description: TRAP's Fig. 5, the destruction rate under noise and blur
data: {limit: 1000, size: 299, resize: squash}
surrogates:
  - inception_v3.tv_in1k
eval:
  targets:
    - resnet101.tv_in1k:size=299
  corruptions: ["noise:0.02", "noise:0.05", "noise:0.1", "noise:0.15", "blur:0.5", "blur:1.0", "blur:2.0", "blur:3.0"]
attacks:
  - {attack: MIFGSM, label: MI-FGSM}
  - {attack: DIMIFGSM, label: DI-MI-FGSM, probability: 0.9}
  - attack: AIMIFGSM
    label: AI-MI-FGSM
    grid:
      forms: [[translate], [rotate], [scale], [shear], [scale, shear], [translate, rotate, scale, shear]]
metrics: [success_rate, destruction_rate]
