description: Every pixel attack at its own defaults, with eps 16/255
data: {limit: 1000, size: 224}
surrogates: [resnet50.a1_in1k]
eval:
  targets: [inception_v3.tv_in1k, resnet18.a1_in1k, "hf:google/vit-base-patch16-224"]
attacks: [RandomNoise, FGSM, IFGSM, PGD, MIFGSM, NIFGSM, DIMIFGSM, TIMIFGSM, AIMIFGSM, SGM, TAP, ILA, DGILA, ILAPP,
          DGILAPP, FIA, SIM, DEM, BFA, ILPD, Admix, SSM, SIA, BSR, VMIFGSM, TRAP, PGN, MEF, OPS, FastTransfer]
