# Linear CKA. Measures combine, as in metrics=[cka,rsa].
cka: true
