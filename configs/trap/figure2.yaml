description: TRAP's Fig. 2, the dynamic guide against the number of steps
data: {limit: 1000, size: 299, resize: squash}
surrogates:
  - inception_v3.tv_in1k
eval:
  targets:
    - inception_v4.tf_in1k
    - inception_resnet_v2.tf_in1k
    - resnet101.tv_in1k:size=299
    - resnet152.tv_in1k:size=299
grid:
  steps: [10, 25, 50, 100, 200, 300]
attacks:
  - {attack: TAP, label: TAP*, layer: auto}
  - ILA
  - {attack: DGILA, label: DG-ILA}
  - {attack: ILAPP, label: ILA++}
  - {attack: DGILAPP, label: DG-ILA++}
metrics: [success_rate]
