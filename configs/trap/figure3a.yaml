description: TRAP's Fig. 3a, success by attacked layer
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
  layer: [Conv2d_1a_3x3, Conv2d_2a_3x3, Conv2d_2b_3x3, Conv2d_3b_1x1, Conv2d_4a_3x3, Mixed_5b, Mixed_5c, Mixed_5d,
          Mixed_6a, Mixed_6b, Mixed_6c, Mixed_6d, Mixed_6e, Mixed_7a, Mixed_7b, Mixed_7c, fc]
attacks:
  - ILA
  - {attack: DGILA, label: DG-ILA}
metrics: [success_rate]
