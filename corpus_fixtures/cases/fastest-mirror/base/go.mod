module example.com/pkgproxy

go 1.22
