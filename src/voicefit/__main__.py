from voicefit.cli import main

main()
