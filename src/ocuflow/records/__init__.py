"""What happens after promotion: photographs, the models' answers, graders' labels, alerts and accounts."""

SAMPLE_CLEARED = 0.1  # the share of cleared eyes that graders see
