# lit-adv test --config attacks/nifgsm
model:
  class_path: lit_adv.NIFGSM
  init_args: {eps: 16/255, steps: 10, momentum: 1.0}
