# lit-adv test --config attacks/admix
model:
  class_path: lit_adv.Admix
  init_args: {eps: 16/255, steps: 10, scales: 5, partners: 3, share: 0.2}
