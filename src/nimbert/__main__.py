from nimbert.cli import main

main()
