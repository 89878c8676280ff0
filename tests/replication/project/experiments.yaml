# The experiments of the tests' checkouts, for the claims in tiny_claims.py.
sections:
  rate: [q, control, q_gap]
  learning: [traps]
  counting: [counts]
  replicability: [pilots]

thresholds:
  by_claim:
    rate: {max_slope: 0.95}

worst_cases:
  q: &q
    learner: optimistic_q
    title: Algorithm 1
    preset: talk
    tuned: {C: 0.25, H: 1.5}
    pool: q
    search_count: 1
    horizons: [1e3, 3162, 1e4, 31623, 1e5]
    seed_count: 16
    adversary:
      families: {gap: 0.5}
      search_horizons: [1e3]
      initial_population_size: 4
      round_count: 1
      grid_size: 4
      offspring_count: 2
      selection_steps: 1e6
  control: {<<: *q, title: a huge bonus, set: {C: 1000}}
  q_gap:
    learner: optimistic_q
    title: H held at 3
    set: {H: 3}
    factor_levels: [[gap, 1, 0.25]]
    horizons: [100, 200, 400]
    seed_count: 8
    adversary: {grid_size: 4}

studies:
  traps:
    instances: [trap:way_out=true, gap]
    horizons: [1e4]
    arms:
      q: {learner: optimistic_q, title: Algorithm 1, seed_count: 12}
      uniform: {learner: uniform, title: uniform, seed_count: 12}

diagnostics:
  counts: {function: tiny_diagnostics.count_subsets, grid: [1, 4]}
