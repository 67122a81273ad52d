"""What happens after promotion: photographs, the models' answers, graders' labels, alerts and accounts."""
