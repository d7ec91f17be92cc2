# lit-adv test --config attacks/fia
model:
  class_path: lit_adv.FIA
  init_args: {eps: 16/255, steps: 10, copies: 30, drop: 0.3}
