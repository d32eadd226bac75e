from cascadewarp.worker.process import main

main()
