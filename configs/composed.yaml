# BSR's views with SGM's gradients and TIM's smoothing:  lit-adv test --config composed
model:
  class_path: lit_adv.Composed
  init_args:
    steps: 10
    space: {class_path: LinfBall, init_args: {eps: 16/255}}
    transforms:
      - class_path: BlockShuffle
      - {class_path: Sometimes, init_args: {transform: Flip, probability: 0.5}}
    objective: {class_path: Classification, init_args: {loss: logit, branch_gain: 0.5}}
    estimator:
      class_path: Smoothed
      init_args: {kernel_size: 5, inner: {class_path: Mean, init_args: {copies: 5}}}
eval:
  targets: [resnet18.a1_in1k]
