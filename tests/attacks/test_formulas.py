"""Each attack against a plain transcription of its formula, in float64."""

import pytest
import torch
from torch.nn import functional as F

import lit_adv
from lit_adv.core.batch import Batch
from lit_adv.core.draws import Draws
from lit_adv.engine import transforms
from tests.support import Net, pictures, save, tiny_vae, view_draws

EPS, STEPS = 16 / 255, 4
ALPHA = EPS / STEPS
NET = Net().double().requires_grad_(False)
X = pictures(3, dtype=torch.float64)
Y = NET(X).argmax(1)


def grad(loss, x):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(loss(x).sum(), x)[0]


def ce(logits):
    return F.cross_entropy(logits, Y, reduction="none")


def J(x):
    return ce(NET(x))


def nrm(g):
    return g / g.abs().mean((1, 2, 3), keepdim=True)


def mi(G, steps=STEPS, mu=1.0, alpha=None, start=X, iterates=None):
    x, m = start, torch.zeros_like(X)
    for t in range(steps):
        m = mu * m + nrm(G(x, t, m))
        x = (x + (alpha or EPS / steps) * m.sign()).clamp(X - EPS, X + EPS).clamp(0, 1)
        if iterates is not None:
            iterates.append(x)
    return x


def plain(x, t, m):
    return grad(J, x)


def check(name, expected, **settings):
    settings = settings if name == "FGSM" else {"steps": STEPS} | settings
    assert torch.equal((getattr(lit_adv, name)(NET, **settings)(X, Y) * 255).round(), (expected * 255).round())


def noise(t, copy, radius):
    return Draws.for_images(X, 0).at(t).at("estimator").of_copy(copy).within(radius, 3, 24, 24)


def test_fgsm():
    check("FGSM", (X + EPS * grad(J, X).sign()).clamp(0, 1))


def test_ifgsm():
    check("IFGSM", mi(plain, mu=0))


def test_pgd_stays_within_eps_of_the_clean_image():
    start = (X + Draws.for_images(X, 0).at("start").at(0).within(EPS, 3, 24, 24)).clamp(0, 1)
    check("PGD", mi(plain, mu=0, alpha=EPS, start=start), step_size=EPS)


def test_mifgsm():
    check("MIFGSM", mi(plain, mu=0.7), momentum=0.7)


def test_targeted_logit_loss():
    targets = (Y + 1) % 10
    expected = mi(lambda x, t, m: grad(lambda x: NET(x)[range(3), targets], x))
    found = lit_adv.MIFGSM(NET, steps=STEPS, targeted=True, loss="logit")(X, Y, targets)
    torch.testing.assert_close(found, expected)


def test_ensemble_averages_logits():
    other = Net(1).double()
    small = lambda x: other(F.interpolate(x, 16, mode="bilinear", antialias=True))  # noqa: E731
    expected = mi(lambda x, t, m: grad(lambda x: ce((NET(x) + small(x)) / 2), x))
    torch.testing.assert_close(lit_adv.MIFGSM([NET, lit_adv.Classifier(other, size=16)], steps=STEPS)(X, Y), expected)


def test_l2_steps():
    x = X
    for _ in range(STEPS):
        g = grad(J, x)
        x = (x + 0.5 * g / g.norm(dim=(1, 2, 3), p=2, keepdim=True)).clamp(0, 1)
    assert (lit_adv.IFGSM(NET, steps=STEPS, norm="l2", eps=2.0)(X, Y) - x).abs().max() < 0.6 / 255


def test_nifgsm():
    check("NIFGSM", mi(lambda x, t, m: grad(J, x + ALPHA * m)))


def test_timifgsm():
    line = torch.exp(-torch.linspace(-3, 3, 15, dtype=torch.float64).square() / 2)
    kernel = torch.outer(line, line).expand(3, 1, 15, 15)
    check("TIMIFGSM", mi(lambda x, t, m: F.conv2d(grad(J, x), kernel, padding=7, groups=3)))


def test_vmifgsm():
    variances = [0]

    def G(x, t, m):
        variances.append(sum(grad(J, x + noise(t, i, 1.5 * EPS)) for i in range(3)) / 3 - grad(J, x))
        return grad(J, x) + variances[t]

    check("VMIFGSM", mi(G), copies=3)


def test_pgn():
    def G(x, t, m):
        points = [x + noise(t, i, 3 * EPS) for i in range(3)]
        return sum(grad(J, u) + grad(J, u - ALPHA * nrm(grad(J, u))) for u in points)

    check("PGN", mi(G), copies=3)


def test_mef():
    p = [0, 0, 0]

    def G(x, t, m):
        g = [grad(J, x + noise(t, i, 2 * EPS) + 0.15 * EPS * p[i]) for i in range(3)]
        p[:] = [nrm(g[i]) - 0.9 * p[i] for i in range(3)]
        return sum(g)

    check("MEF", mi(G, mu=0.5, alpha=2 * ALPHA), copies=3)


def test_sgm():
    def damped(x):
        h = F.leaky_relu(NET.stem(2 * x - 1), 0.1)
        for block in (NET.early, NET.late):
            branch = block.norm(block.conv(h))
            h = F.leaky_relu(h + 0.5 * branch + 0.5 * branch.detach(), 0.1)
        return ce(NET.head(F.adaptive_avg_pool2d(h, 3).flatten(1)))

    check("SGM", mi(lambda x, t, m: grad(damped, x)))


def test_sim():
    check("SIM", mi(lambda x, t, m: grad(lambda x: sum(J(x / 2**i) for i in range(5)), x)))


def test_admix_takes_partners_of_other_classes_from_its_pool(tmp_path):
    candidates = pictures(40, seed=5, dtype=torch.float64)
    classes = NET(candidates).argmax(1)
    own, other = candidates[classes == Y[0]][0], candidates[classes != Y[0]][0]
    save(own, tmp_path / "own.png"), save(other, tmp_path / "other.png")
    expected = mi(lambda x, t, m: grad(lambda x: sum(J((x + 0.2 * other) / 2**i) for i in range(5)), x))
    torch.testing.assert_close(lit_adv.Admix(NET, steps=STEPS, pool=str(tmp_path))(X, Y)[0], expected[0])


VIEWS = {
    "DIMIFGSM": ({}, transforms.Sometimes(transforms.ResizePad(1.1), 0.5), 1),
    "AIMIFGSM": ({}, transforms.Sometimes(transforms.Affine(), 0.9), 1),
    "SIA": ({"copies": 3}, transforms.BlockEdits(3), 3),
    "BSR": ({"copies": 3}, transforms.BlockShuffle(3, 24), 3),
    "SSM": ({"copies": 3}, transforms.Spectrum(16 / 255, 0.5), 3),
    "OPS": ({"noises": 2, "chains": 2}, transforms.OperatorChains([n / 2 * EPS for n in range(1, 7)], 2), 5),
}


@pytest.mark.parametrize("name", VIEWS)
def test_mean_gradient_over_views(name):
    """The views themselves are checked in tests/engine/test_transforms.py."""
    settings, view, copies = VIEWS[name]

    def G(x, t, m):
        return sum(grad(lambda x, i=i: J(view(x, view_draws(X, t, i))), x) for i in range(copies))

    check(name, mi(G), **settings)


@pytest.mark.parametrize("name", ["DIMIFGSM", "AIMIFGSM"])
def test_probability_zero_is_the_base_attack(name):
    check(name, mi(plain), probability=0)


def test_dem():
    def loss(x, t):
        draws = Draws.for_images(X, 0).at(t).at("objective")
        rates = enumerate((1.14, 1.27, 1.4, 1.53, 1.66))
        return ce(sum(NET(transforms.ResizePad(rate)(x, draws.at(i))) for i, rate in rates) / 5)

    check("DEM", mi(lambda x, t, m: grad(lambda x: loss(x, t), x), alpha=EPS))


def feats(x):
    return NET.features(x).flatten(1)


@pytest.mark.parametrize("layer", ["early", "all"])
def test_tap(layer):
    def layers(x):
        stem = NET.stem(2 * x - 1)
        return [NET.features(x)] if layer == "early" else [stem, NET.features(x), NET.late(NET.features(x)), NET(x)]

    def loss(x):
        P = lambda h: h.sign() * h.abs().sqrt()  # noqa: E731
        distance = sum((P(a) - P(b)).square().flatten(1).sum(1) for a, b in zip(layers(x), layers(X), strict=True))
        return J(x) + 0.005 * distance + 0.01 * F.avg_pool2d(x - X, 3, 1).abs().sum((1, 2, 3))

    check("TAP", mi(lambda x, t, m: grad(loss, x)), layer=layer)


def lowering(probes):
    W = sum(grad(lambda h: NET.classify(h)[range(3), Y], NET.features(u)) for u in probes)
    return mi(lambda x, t, m: -grad(lambda x: W * NET.features(x), x))


def test_fia():
    draws = Draws.for_images(X, 0).at("dropout")
    check("FIA", lowering([X * (draws.uniform(3, 24, 24) >= 0.3) for _ in range(3)]), copies=3, layer="early")


def test_bfa():
    points = [X]
    for _ in range(3):
        g = grad(J, points[-1])
        points.append(X + 2 * g / g.norm(dim=(1, 2, 3), p=2, keepdim=True))
    check("BFA", lowering(points[1:]), copies=3, distance=2.0, layer="early")


def test_ilpd():
    def G(x, t, m):
        noisy = NET.features(X + 0.05 * Draws.for_images(X, 0).at(t).at("objective").normal(3, 24, 24))
        return grad(lambda x: ce(NET.classify(0.1 * NET.features(x) + 0.9 * noisy)), x)

    check("ILPD", mi(G), layer="early")


def eq4(D, d):
    projection = (D * d).sum(1)
    moved = torch.stack([row.norm() if row.any() else row.new_ones(()) for row in D])
    return torch.where(D.any(1), projection / moved + 0.8 * moved, projection) / d.norm(dim=1)


def inner(D, d):
    return (D * d).sum(1)


def guided(guide, loss, beta, view=lambda x, t: x):
    guides = [guide]

    def G(x, t, m):
        guides.append(beta * guides[t] + (1 - beta) * (feats(view(x, t)) - feats(X)))
        return grad(lambda x: loss(feats(view(x, t)) - feats(X), guides[t]), x)

    return mi(G)


TWO_PHASES = {"steps": 2 + STEPS, "baseline_steps": 2, "layer": "early"}


@pytest.mark.parametrize(("name", "beta"), [("ILA", 1), ("DGILA", 0.8)])
@pytest.mark.parametrize(("form", "loss"), [("cosine", eq4), ("projection", inner)])
def test_ila(name, beta, form, loss):
    check(name, guided(feats(mi(plain, 2)) - feats(X), loss, beta), form=form, **TWO_PHASES)


@pytest.mark.parametrize(("name", "beta"), [("ILAPP", 1), ("DGILAPP", 0.8)])
@pytest.mark.parametrize("ridge", [None, 0.1])
def test_ila_plus_plus(name, beta, ridge):
    mi(plain, 2, iterates=(iterates := []))
    H = F.normalize(torch.stack([feats(x) - feats(X) for x in iterates], 1), dim=2)
    r = torch.stack([J(x) for x in iterates], 1)[..., None]
    weights = r if ridge is None else torch.linalg.inv(H @ H.mT + ridge * torch.eye(2, dtype=H.dtype)) @ r
    guide = F.normalize((H.mT @ weights)[..., 0]) * (feats(iterates[-1]) - feats(X)).norm(dim=1, keepdim=True)
    check(name, guided(guide, inner, beta), ridge=ridge, **TWO_PHASES)


def warp(x, step):
    return transforms.Sometimes(transforms.Affine(), 0.6)(x, view_draws(X, step))


def trap_baseline():
    return mi(lambda x, t, m: grad(lambda x: J(warp(x, t)), x), 2)


def test_trap():
    unwarped = (warp(X, 2) == X).flatten(1).all(1)
    assert unwarped.any() and not unwarped.all(), "both ways into the second phase must be covered"
    expected = guided(feats(trap_baseline()) - feats(X), eq4, 0.8, lambda x, t: warp(x, 2 + t))
    check("TRAP", expected, probability=0.6, **TWO_PHASES)


def test_trap_aligned():
    guides = [trap_baseline()]

    def G(x, t, m):
        guides.append(0.8 * guides[t] + 0.2 * x)
        clean = feats(warp(X, 2 + t))
        return grad(lambda x: eq4(feats(warp(x, 2 + t)) - clean, feats(warp(guides[t], 2 + t)) - clean), x)

    check("TRAP", mi(G), probability=0.6, aligned=True, **TWO_PHASES)


@pytest.mark.parametrize(("optimizer", "solver"), [("adam", torch.optim.AdamW), ("ascent", torch.optim.SGD)])
def test_latent_magic(optimizer, solver):
    vae = tiny_vae().double().requires_grad_(False)

    def decode(z):
        return ((vae.decode(z / 0.18215).sample + 1) / 2).clamp(0, 1)

    z = (vae.encode(2 * X - 1).latent_dist.mode() * 0.18215).requires_grad_()
    reconstruction, solver = decode(z).detach(), solver([z], lr=5e-3)
    for _ in range(STEPS):
        solver.zero_grad()
        (-J(decode(z)).sum()).backward()
        solver.step()
    outcome = lit_adv.LatentMagic(NET, vae=vae, steps=STEPS, optimizer=optimizer).attack(Batch.of(X, Y))
    torch.testing.assert_close(outcome.images, (decode(z) * 255).round() / 255)
    torch.testing.assert_close(outcome.reconstruction, (reconstruction * 255).round() / 255)


def test_random_noise_fills_the_budget_evenly():
    shift = (lit_adv.RandomNoise(NET)(torch.full((1, 3, 64, 64), 128 / 255)) * 255).round() - 128
    assert shift.abs().eq(16).all() and abs(shift.mean()) < 0.5


def test_composed_defaults_to_mifgsm():
    check("Composed", mi(plain))


PASSES = {
    "FGSM": 1, "MIFGSM": 10, "NIFGSM": 10, "VMIFGSM": 210, "PGN": 400, "MEF": 400, "SIM": 50, "Admix": 150, "SSM": 200,
    "SIA": 200, "BSR": 200, "DEM": 50, "OPS": 2010, "FIA": 40, "BFA": 70, "ILPD": 100, "SGM": 10, "TRAP": 300,
    "ILA": 10, "ILAPP": 10, "RandomNoise": 0,
}  # fmt: skip


@pytest.mark.parametrize("name", PASSES)
def test_default_number_of_passes(name):
    assert getattr(lit_adv, name)(NET).attack(Batch.of(X[:1], Y[:1])).cost.passes == PASSES[name]
