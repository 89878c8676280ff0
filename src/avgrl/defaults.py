"""Default values of the options that the API, the command line and the configuration share."""

HORIZON = 10**6
SEED_COUNT = 10
FIRST_SEED = 0

TUNING_CANDIDATE_COUNT = 32
TUNING_SEED_COUNT = 8
TUNING_FIRST_SEED = 3 * 10**9

ENVELOPE_EXPONENT = "1/2"
ENVELOPE_HORIZON = 10**7
ENVELOPE_SEED = 0
