module example.com/relsum

go 1.22
