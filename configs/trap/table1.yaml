description: TRAP's Table 1, the dynamic guide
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
  - TAP
  - {attack: TAP, label: TAP*, layer: auto}
  - ILA
  - {attack: DGILA, label: DG-ILA}
  - {attack: ILAPP, label: ILA++}
  - {attack: DGILAPP, label: DG-ILA++}
metrics: [error_rate, success_rate]
