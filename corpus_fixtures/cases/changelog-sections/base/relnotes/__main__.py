import sys

from relnotes.render import render

subjects = [line.strip() for line in sys.stdin if line.strip()]
print(render(sys.argv[1], subjects))
