# lit-adv test --config attacks/ssm
model:
  class_path: lit_adv.SSM
  init_args: {eps: 16/255, steps: 10, copies: 20, noise: 16/255, spread: 0.5}
