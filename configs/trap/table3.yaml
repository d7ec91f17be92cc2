description: >-
  TRAP's Table 3, every attack at 300 steps. The paper's three feature-denoising models have no timm weights, so two
  adversarially trained Inceptions stand in for them. To score a defended model of your own, add
  --eval.targets+=ARCHITECTURE@CHECKPOINT.
data: {limit: 1000, size: 299, resize: squash}
surrogates:
  - inception_v3.tv_in1k
  - resnet101.tv_in1k:size=299
eval:
  targets:
    - inception_v3.tv_in1k
    - inception_v4.tf_in1k
    - inception_resnet_v2.tf_in1k
    - resnet101.tv_in1k:size=299
    - resnet152.tv_in1k:size=299
    - inception_v3.tf_adv_in1k
    - inception_resnet_v2.tf_ens_adv_in1k
model: {steps: 300}
attacks:
  - {attack: MIFGSM, label: MI-FGSM}
  - {attack: DIMIFGSM, label: DI-MI-FGSM, probability: 0.9}
  - {attack: TIMIFGSM, label: TI-MI-FGSM}
  - TAP
  - ILA
  - {attack: ILAPP, label: ILA++}
  - TRAP
metrics: [added_error, success_rate]
