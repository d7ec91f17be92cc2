description: TRAP's Fig. 6, the dynamic guide with each transform against the number of steps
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
  - {attack: DGILA, label: DG-ILA}
  - {attack: TRAP, label: DG-ILA with DIM, forms: [], resize_rate: 1.1}
  - attack: TRAP
    label: TRAP
    grid:
      forms: [[translate], [rotate], [scale], [shear], [scale, shear], [translate, rotate, scale, shear]]
metrics: [success_rate]
