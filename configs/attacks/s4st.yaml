# lit-adv test --config attacks/s4st
model:
  class_path: lit_adv.S4ST
  init_args: {eps: 16/255, steps: 900, targeted: true, probability: 0.9, rate: 1.9}
