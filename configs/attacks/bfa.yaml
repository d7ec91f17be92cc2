# lit-adv test --config attacks/bfa
model:
  class_path: lit_adv.BFA
  init_args: {eps: 16/255, steps: 10, copies: 30, distance: 28.0}
