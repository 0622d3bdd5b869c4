"""The parts of grader v4. Each is part of its definition: a change is a new version."""
