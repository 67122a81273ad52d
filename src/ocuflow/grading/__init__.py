"""What graders say of photographs: the rules that make labels of their grades, and who is asked for which."""
