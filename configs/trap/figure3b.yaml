description: TRAP's Fig. 3b, the relative feature difference at each layer
data: {limit: 1000, size: 299, resize: squash}
surrogates:
  - inception_v3.tv_in1k
eval:
  targets:
    - resnet101.tv_in1k:size=299
  feature_shifts: true
attacks:
  - ILA
  - {attack: DGILA, label: DG-ILA}
metrics: [success_rate]
