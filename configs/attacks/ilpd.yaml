# lit-adv test --config attacks/ilpd
model:
  class_path: lit_adv.ILPD
  init_args: {eps: 16/255, steps: 100, keep: 0.1, noise: 0.05}
