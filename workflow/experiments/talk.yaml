# The remarks of the authors' talk, and the findings that are not about their code.

sections:
  q-schedule: [long_run]
  finding-proof: [proof]
  finding-drift: [drift]
  minimal-assumption: [traps]
  sublinear: [long_run]
  sample-efficiency: [suite]
  memory: [footprint]
  model-error: [model_error]
  instance-constants: [proof]

thresholds:
  by_claim:
    sublinear: {control_gain_factor: 0.99}
    model-error: {max_learned_regret: 0.25} # regret ÷ that of the uniform random policy, with no error

studies:
  long_run:
    instances: [random_mdp, jump_river_swim, river_swim, "gap:stay=true,entry=true,gap=0.125"]
    horizons: [3e7]
    checkpoints_per_decade: 4
    arms:
      shifted: &slide {learner: optimistic_q, title: on r − 1, set: {schedule: anytime}, seed_count: 4}
      unshifted: {<<: *slide, title: "on r in [0, 1]", set: {schedule: anytime, reward_offset: 0}, horizon: 3e6}

  drift:
    instances: [gap]
    gaps: [0.0156, 0.0312, 0.0625, 0.125]
    horizons: [3e7]
    checkpoints_per_decade: 4
    arms:
      anytime: {<<: *slide, seed_count: 2}

  # Its instances are also the rows of the report's table of constants.
  proof:
    instances: [random_mdp, jump_river_swim, river_swim, "gap:gap=0.125", "myopic:gap=0.125", "toll:gap=0.016"]
    horizons: [5e6]
    arms:
      q: {learner: optimistic_q, preset: proof}
      q_default: {learner: optimistic_q}

  suite:
    instances:
      - random_mdp
      - jump_river_swim
      - river_swim
      - river_swim:states=10
      - gap:gap=0.0312
      - gap:stay=true,entry=true,copies=4,gap=0.0625
      - queue:capacity=6,arrival=0.3
      - grid:side=3,slip=0.2
      - dense_random:states=3,actions=2,seed=601
      - dense_random:states=4,actions=4,seed=602
      - dense_random:states=6,actions=2,seed=603
      - dense_random:states=8,actions=4,seed=604
      - dense_random:states=10,actions=3,seed=605
      - dense_random:states=14,actions=2,seed=606
      - sparse_random:states=5,actions=2,seed=607
      - sparse_random:states=6,actions=4,seed=608
      - sparse_random:states=8,actions=3,seed=609
      - sparse_random:states=10,actions=2,seed=610
      - sparse_random:states=12,actions=3,seed=611
      - sparse_random:states=16,actions=2,seed=612
      - river_swim:states=4
      - river_swim:states=8,jump=0.01
      - queue:capacity=3,arrival=0.2
      - grid:side=4,slip=0.3
      - cycle:period=3,width=2,seed=613
      - lock:states=5,seed=614
      - sparse_random:states=6,actions=2,successors=2,seed=615
      - sparse_random:states=8,actions=2,successors=2,seed=616
      - sparse_random:states=10,actions=3,successors=2,seed=617
      - sparse_random:states=12,actions=2,successors=2,seed=618
      - sparse_random:states=14,actions=3,successors=2,seed=619
      - sparse_random:states=20,actions=2,successors=2,seed=620
    horizons: [2e5]
    arms:
      q: &q {learner: optimistic_q, title: Optimistic Q-learning, seed_count: 2}
      oomd: &oomd {learner: mdp_oomd, title: MDP-OOMD, seed_count: 2}
      epsilon_greedy: {learner: epsilon_greedy, title: ε-greedy, seed_count: 2}
      politex: &politex {learner: politex, title: "Politex (authors' variant)", seed_count: 2}
      ucrl2: &ucrl2 {learner: ucrl2, title: UCRL2, seed_count: 2}
      ucrl2b: {learner: ucrl2b, title: UCRL2B, seed_count: 2}
      scal: &scal {learner: scal, title: SCAL, seed_count: 2}
      tsde: &tsde {learner: tsde, title: TSDE, seed_count: 2}
      ucrl2-proof: {<<: *ucrl2, baseline_arm: ucrl2, preset: proof}

  traps:
    instances: ["trap:good_door=0", "trap:good_door=1", "trap:good_door=0,way_out=true", "trap:good_door=1,way_out=true"]
    horizons: [1e5]
    checkpoints_per_decade: 2
    shuffle_actions: false
    arms:
      q: {<<: *q, seed_count: 12}
      oomd: {<<: *oomd, seed_count: 12}
      scal: {<<: *scal, seed_count: 12}
      tsde: {<<: *tsde, seed_count: 12}

  model_error:
    instances:
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=501
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=502
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=503
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=504
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=505
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=506
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=507
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=508
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=509
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=510
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=511
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=512
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=513
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=514
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=515
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=516
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=517
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=518
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=519
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=520
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=521
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=522
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=523
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=524
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=525
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=526
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=527
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=528
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=529
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=530
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=531
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=532
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=533
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=534
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=535
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=536
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=537
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=538
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=539
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=540
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=541
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=542
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=543
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=544
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=545
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=546
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=547
      - sparse_random:states=8,actions=3,successors=4,alike=2,seed=548
    horizons: [5e5]
    arms:
      q: *q
      q-aliased: {<<: *q, baseline_arm: q, merge_states: 2}
      oomd: &plain_oomd {<<: *oomd, set: {estimator: plain}} # the weighted estimator learns these too slowly
      oomd-aliased: {<<: *plain_oomd, baseline_arm: oomd, merge_states: 2}
      ucrl2: *ucrl2
      ucrl2-aliased: {<<: *ucrl2, baseline_arm: ucrl2, merge_states: 2}
      tsde: *tsde
      tsde-aliased: {<<: *tsde, baseline_arm: tsde, merge_states: 2}
      tsde-support: {<<: *tsde, baseline_arm: tsde, title: "TSDE, wrong support", set: {reach: 2}}

diagnostics:
  footprint:
    function: learner_state.measure_memory_usage
    instances: ["river_swim:states=8", "river_swim:states=32", "river_swim:states=128", "river_swim:states=512"]
    horizon: 1e6
    arms:
      q: {learner: optimistic_q, title: Optimistic Q-learning}
      oomd: {learner: mdp_oomd, title: MDP-OOMD}
      # With a phase of over S²/4 steps, it has a count for every pair of states.
      politex: {learner: politex, title: "Politex (authors' variant) with long phases", set: {phase: 100000}}
      ucrl2: {learner: ucrl2, title: UCRL2}
      tsde: {learner: tsde, title: TSDE}
