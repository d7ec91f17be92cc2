# lit-adv test --config attacks/sim
model:
  class_path: lit_adv.SIM
  init_args: {eps: 16/255, steps: 10, scales: 5}
