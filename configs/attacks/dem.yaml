# lit-adv test --config attacks/dem
model:
  class_path: lit_adv.DEM
  init_args: {eps: 16/255, steps: 10, rates: [1.14, 1.27, 1.4, 1.53, 1.66]}
