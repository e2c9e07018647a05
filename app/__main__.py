from app.launch.launcher import main

main()
