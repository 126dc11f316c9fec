from inorder.cli.main import main

main()
