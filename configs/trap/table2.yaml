description: TRAP's Table 2, each affine form alone
data: {limit: 1000, size: 299, resize: squash}
surrogates:
  - inception_v3.tv_in1k
  - inception_v4.tf_in1k
  - inception_resnet_v2.tf_in1k
  - resnet101.tv_in1k:size=299
  - resnet152.tv_in1k:size=299
eval:
  targets:
    - inception_v3.tv_in1k
    - inception_v4.tf_in1k
    - inception_resnet_v2.tf_in1k
    - resnet101.tv_in1k:size=299
    - resnet152.tv_in1k:size=299
attacks:
  - {attack: MIFGSM, label: MI-FGSM}
  - {attack: DIMIFGSM, label: DI-MI-FGSM, probability: 0.9}
  - attack: AIMIFGSM
    label: AI-MI-FGSM
    grid:
      forms: [[translate], [rotate], [scale], [shear]]
metrics: [error_rate, success_rate]
