# lit-adv test --config attacks/mef
model:
  class_path: lit_adv.MEF
  init_args: {eps: 16/255, steps: 20, copies: 20, radius: 2.0, push: 0.15, momentum: 0.5}
