shop::port: 8080
