"""Turning what is pending into gold.

queue (the questions that wait) -> sampling (optional) -> a person, who sees the evidence, or an
answer_file -> rulings (what their answers do)
"""
