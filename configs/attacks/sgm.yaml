# lit-adv test --config attacks/sgm
model:
  class_path: lit_adv.SGM
  init_args: {eps: 16/255, steps: 10, gamma: 0.5}
